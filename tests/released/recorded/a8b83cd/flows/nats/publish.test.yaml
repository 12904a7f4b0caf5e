tests:
  - name: the region gives the subject, and the number the id
    stubs:
      publish: {result: {stream: ORDERS}}
    expect:
      publish:
        fields:
          - {subject: orders.eu, msg_id: order-1001}
          - {subject: orders.us, msg_id: order-1002}
          - {subject: orders.eu, msg_id: order-1003}
