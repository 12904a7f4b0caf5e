tests:
  - name: each batch of rows goes to the warehouse
    stubs:
      orders: {results: [[{id: 1}, {id: 2}], [{id: 3}]]}
    expect:
      orders: {fields: [{parameters: ["2026-01-01"]}]}
      warehouse: {received: [[{id: 1}, {id: 2}], [{id: 3}]]}

  - name: the run fails if the warehouse refuses
    events: [{error: no such table}]
    stubs:
      orders: {result: [{id: 1}]}
      warehouse: {error: no such table}
