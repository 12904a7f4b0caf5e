tests:
  - name: a delete has the same columns as an insert
    clock: 2026-03-01T08:00:00Z
    events:
      - {id: 0/10-0, data: {id: 1, sku: kettle, price: "24.90"}, meta: {operation_type: insert}}
      - {id: 0/20-0, data: {id: 1}, meta: {operation_type: delete}}
    expect:
      lake:
        partial: true
        received:
          - - {operation: insert, change: 0/10-0, changed: "2026-03-01T08:00:00Z", id: 1, sku: kettle, price: 24.90}
            - {operation: delete, change: 0/20-0, changed: "2026-03-01T08:00:00Z", id: 1, sku: null, price: null}
