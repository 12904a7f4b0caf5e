tests:
  - name: changes reach the mirror in one batch, in their order
    events:
      - {data: {id: 1, status: new}, meta: {table: orders, operation_type: insert}}
      - {data: {id: 1}, meta: {table: orders, operation_type: delete}}
    expect:
      mirror:
        received: [{batch: [{id: 1, status: new}, {id: 1}], batch_size: 2, flush_reason: shutdown}]
        fields: [{table: mirror.orders}]

  - name: a change that cannot be written is not acknowledged
    events:
      - {data: {id: 1, status: new}, meta: {table: orders, operation_type: insert}, acked: false}
    stubs:
      mirror: {error: there is no table mirror.orders}
