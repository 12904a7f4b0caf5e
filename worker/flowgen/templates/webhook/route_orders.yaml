# Takes signed orders, checks them, looks up each customer, and sends the order one of three ways.
# DIR/shop/webhook.json holds the sender's secret: {"secret": "..."}
#
# API=http://localhost:9000 flowgen run examples/http/route_orders.yaml --credentials DIR
flow:
  tasks:
    - http_endpoint:
        name: orders
        endpoint: /orders
        method: POST
        signature: {scheme: hmac_sha256, credentials_path: shop/webhook.json}
    - validate:
        name: check
        schema:
          type: object
          required: [id, customer_id, cents]
          properties:
            id: {type: string}
            customer_id: {type: integer}
            cents: {type: integer, minimum: 1}
    - http_request:
        name: lookup
        endpoint: "{{env.API}}/customers/{{event.data.customer_id}}"
        into: customer
        # The sender is waiting, and sends the order again if it gets a 500.
        retry: {max_attempts: 2, initial_backoff: 100ms}
    - http_request:
        name: review
        depends_on: [lookup]
        when: event.data.customer.blocked == true
        endpoint: "{{env.API}}/reviews"
        method: POST
        payload: {from_event: true}
    - http_request:
        name: express
        depends_on: [lookup]
        when: event.data.customer.blocked != true && event.data.cents >= 50000
        endpoint: "{{env.API}}/shipments/express"
        method: POST
        payload: {from_event: true}
    - http_request:
        name: standard
        depends_on: [lookup]
        when: otherwise
        endpoint: "{{env.API}}/shipments/standard"
        method: POST
        payload: {from_event: true}
