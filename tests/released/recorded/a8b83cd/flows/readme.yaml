flow:
  tasks:
    - http_endpoint:
        name: request
        endpoint: /quote
        method: POST
        response: result
    - script:
        name: price
        code: |
          let net = event.data.quantity * event.data.cents;
          #{ net: net, gross: net * 119 / 100 }
