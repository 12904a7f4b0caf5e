env: {DATA: /data}
tests:
  - name: the run fails, so the file stays, if one batch cannot be written
    events: [{error: the disk is full}]
    stubs:
      inbox: {results: [[{id: 1}], [{id: 2}]]}
      parquet: [{result: {}}, {error: the disk is full}]
    expect:
      inbox: {fields: [{path: "file:///data/inbox/*.csv"}]}
      parquet: {count: 2}
