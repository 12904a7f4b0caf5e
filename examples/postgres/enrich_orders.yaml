# Logs each order with its customer's name, which it looks up in the table customers.
#
# flowgen run examples/postgres/enrich_orders.yaml --credentials ./credentials
# curl localhost:3000/orders -d '{"id": "A-1", "customer_id": 7}'
flow:
  tasks:
    - http_endpoint:
        name: orders
        endpoint: /orders
        method: POST
    - postgres_query:
        name: lookup
        credentials_path: postgres.json
        query: SELECT name FROM customers WHERE id = $1
        parameters: ["{{event.data.customer_id}}"]
        into: customers
    - script:
        name: named
        code: | # the rows are an array, which is empty for an unknown customer
          let found = event.data.customers;
          #{ id: event.data.id, customer: if found.is_empty() { "unknown" } else { found[0].name } }
    - log:
        name: show
