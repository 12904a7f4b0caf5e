tests:
  - name: each run prunes once
    expect:
      prune: {count: 1}

  - name: a run fails if the database refuses it
    events: [{error: permission denied}]
    stubs:
      prune: {error: permission denied for table counted_sales}
