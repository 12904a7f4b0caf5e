tests:
  - name: copied documents and changes become rows
    events:
      - {data: [{sku: kettle}, {sku: cup}], meta: {operation_type: copy}}
      - {data: {sku: cup, stock: 2}, meta: {operation_type: update}}
    expect:
      history:
        partial: true
        received:
          - batch:
              - {operation: copy, document: {sku: kettle}}
              - {operation: copy, document: {sku: cup}}
              - {operation: update, document: {sku: cup, stock: 2}}
