tests:
  - name: an order gains its customer's name
    events: [{data: {id: A-1, customer_id: 7}}]
    stubs:
      lookup: {result: [{name: Acme}]}
    expect:
      lookup: {fields: [{parameters: [7]}]}
      named: {emitted: [{id: A-1, customer: Acme}]}

  - name: an unknown customer fails no order
    events: [{data: {id: A-2, customer_id: 8}}]
    stubs:
      lookup: {result: []}
    expect:
      named: {emitted: [{id: A-2, customer: unknown}]}
