tests:
  - name: an order becomes an invoice
    events:
      - data: {number: 1001, price: 20, quantity: 2}
    expect:
      invoices: {received: [{order: 1001, total: 40}]}

  - name: an order is not acked if its invoice is not stored
    events:
      - {data: {number: 1001, price: 20, quantity: 2}, acked: false}
    stubs:
      invoices: {error: timed out, transient: true}
