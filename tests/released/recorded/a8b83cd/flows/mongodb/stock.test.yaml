tests:
  - name: each saved product is looked up
    stubs:
      save: {results: [{sku: kettle, stock: 3}, {sku: teapot, stock: 9}]}
      running_low: [{result: {sku: kettle, stock: 3}}, {results: []}]
    expect:
      running_low:
        fields: [{filter: {sku: kettle, stock: {$lt: 5}}}, {filter: {sku: teapot, stock: {$lt: 5}}}]
      show: {received: [{sku: kettle, stock: 3}]}
