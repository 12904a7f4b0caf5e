tests:
  - name: a delete has the same columns as an insert
    clock: 2026-03-01T08:00:00Z
    events:
      - {data: {_id: a1, sku: kettle, price: "24.90"}, meta: {operation_type: insert}}
      - {data: null, meta: {operation_type: delete, document_key: {_id: a1}}}
    expect:
      lake:
        received:
          - - {operation: insert, changed: "2026-03-01T08:00:00Z", _id: a1, sku: kettle, price: 24.90, added: null}
            - {operation: delete, changed: "2026-03-01T08:00:00Z", _id: a1, sku: null, price: null, added: null}
