# Takes signed orders over HTTP, checks them, looks up the customer, and routes them.
#
#   mkdir -p credentials/shop && echo '{"secret": "try-me"}' > credentials/shop/webhook.json
#   python3 shop_api.py 8080 &    # a stand-in for the systems behind the flow
#   flowgen run --env-file local.env --credentials credentials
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
        headers: {Idempotency-Key: "{{event.data.id}}"}
        payload: {from_event: true}
    - http_request:
        name: express
        depends_on: [lookup]
        when: event.data.customer.blocked != true && event.data.cents >= 50000
        endpoint: "{{env.API}}/shipments/express"
        method: POST
        headers: {Idempotency-Key: "{{event.data.id}}"}
        payload: {from_event: true}
    - http_request:
        name: standard
        depends_on: [lookup]
        when: otherwise
        endpoint: "{{env.API}}/shipments/standard"
        method: POST
        headers: {Idempotency-Key: "{{event.data.id}}"}
        payload: {from_event: true}
