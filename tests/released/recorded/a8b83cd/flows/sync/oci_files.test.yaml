tests:
  - name: files are shown only when the digest changes
    events: [{}, {}]
    stubs:
      artifact: [{results: [{path: a.yaml}, {path: b.yaml}]}, {results: []}]
    expect:
      show: {received: [{path: a.yaml}, {path: b.yaml}]}
