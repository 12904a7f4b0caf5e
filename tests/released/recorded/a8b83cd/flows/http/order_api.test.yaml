tests:
  - name: the caller gets every line
    events:
      - data: {lines: [{sku: tea}, {sku: cup}]}
        meta: {params: {id: "7"}}
        reply: [{sku: tea}, {sku: cup}]
    expect:
      show: {meta: [{params: {id: "7"}}, {params: {id: "7"}}]}
