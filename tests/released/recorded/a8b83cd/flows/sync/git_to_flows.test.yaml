tests:
  - name: only the YAML files of a commit are stored
    stubs:
      repository:
        results: [{path: shop/orders.yaml, content: "flow: {}"}, {path: README.md, content: Hello}]
        meta: {file_count: 2}
    expect:
      store: {received: [{entries: [{key: shop/orders, value: "flow: {}"}]}]}

  - name: part of a commit prunes nothing
    events: [{error: only part of the commit}]
    stubs:
      repository: {results: [{path: a.yaml, content: ""}], meta: {file_count: 2}}
    expect:
      store: {received: []}
