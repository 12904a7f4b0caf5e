# flowgen run examples/http/order_api.yaml
# curl localhost:3000/orders/7/lines -d '{"lines": [{"sku": "tea", "quantity": 2}, {"sku": "cup", "quantity": 1}]}'
flow:
  tasks:
    - http_endpoint:
        name: order
        method: POST
        endpoint: /orders/{id}/lines
        response: result
    - iterate:
        name: line
        iterate_key: lines
    - log:
        name: show
        include_meta: true
