env: {API: "https://shop.example"}
tests:
  - name: each order takes one route, with its customer
    events:
      - data: {id: a, customer_id: 1, cents: 90000}
      - data: {id: b, customer_id: 2, cents: 90000}
      - data: {id: c, customer_id: 2, cents: 450}
    stubs:
      lookup: [{result: {blocked: true}}, {result: {name: Corner Café}}]
    expect:
      review: {received: [{id: a, customer_id: 1, cents: 90000, customer: {blocked: true}}]}
      express: {received: [{id: b}], partial: true}
      standard: {received: [{id: c, customer: {name: Corner Café}}], partial: true}

  - name: a bad order names its field, and calls nothing
    events:
      - {data: {id: a, customer_id: 1, cents: 0}, error: "/cents: must satisfy minimum"}
    expect:
      lookup: {count: 0}

  - name: an outage of the API fails the order
    events:
      - {data: {id: a, customer_id: 1, cents: 450}, error: is down}
    stubs:
      lookup: {error: the API is down, transient: true}
    expect:
      standard: {count: 0}
