tests:
  - name: each message is upserted in turn
    events:
      - data: {sku: kettle, name: Kettle, count: 4}
      - data: {sku: kettle, count: 3}
    expect:
      save:
        received: [{sku: kettle, name: Kettle, count: 4}, {sku: kettle, count: 3}]

  - name: a message fails if the table refuses it
    events: [{data: {count: 3}, error: primary key}]
    stubs:
      save: {error: "row 1 has no value for 'sku', which is in the primary key of public.stock"}
