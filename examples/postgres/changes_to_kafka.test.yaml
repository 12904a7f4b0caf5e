tests:
  - name: copied rows and changes become records with the row's key
    events:
      - {data: [{id: 1, sku: kettle}, {id: 2, sku: cup}], meta: {operation_type: copy, lsn: 0/10}}
      - {data: {id: 2}, meta: {operation_type: delete, lsn: 0/20, before: {id: 2}}}
      - {data: null, meta: {operation_type: truncate, lsn: 0/30}}
    expect:
      topic:
        received:
          - {key: 1, operation: copy, lsn: 0/10, row: {id: 1, sku: kettle}, before: null}
          - {key: 2, operation: copy, lsn: 0/10, row: {id: 2, sku: cup}, before: null}
          - {key: 2, operation: delete, lsn: 0/20, row: {id: 2}, before: {id: 2}}
          - {key: all, operation: truncate, lsn: 0/30, row: null, before: null}
        fields: [{message_key: 1}, {message_key: 2}, {message_key: 2}, {message_key: all}]
