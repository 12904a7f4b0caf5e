env: {API_URL: "http://api", LAKE_URL: "file:///lake"}
tests:
  - name: the pages of a run go into one file
    stubs:
      orders: {results: [[{id: 1}, {id: 2}], [{id: 3}]]}
    expect:
      orders: {fields: [{endpoint: "http://api/orders?sort=updated_at"}]}
      lake:
        partial: true
        received: [{batch: [[{id: 1}, {id: 2}], [{id: 3}]]}]

  - name: a run with nothing new writes no file
    stubs:
      orders: {results: []}
    expect:
      lake: {count: 0}

  - name: the run fails, so its watermark does not move, if the file cannot be written
    events: [{error: the disk is full}]
    stubs:
      orders: {results: [[{id: 1}]]}
      lake: {error: the disk is full}
