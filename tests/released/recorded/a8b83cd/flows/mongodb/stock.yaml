# Upserts three stock levels, two of them for one product, and looks up whether each product is running low.
# It uses localhost:27017; add credentials_path for another server.
#
# flowgen run examples/mongodb/stock.yaml
flow:
  tasks:
    - generate:
        name: delivery
        count: 1
        payload:
          - {sku: kettle, stock: 4, price: {$numberDecimal: "24.90"}}
          - {sku: teapot, stock: 9, price: {$numberDecimal: "18.50"}}
          - {sku: kettle, stock: 3}
    - mongodb_collection:
        name: save
        operation: upsert
        db_name: shop
        collection_name: products
        filter:
          sku: "{{event.data.sku}}"
    - mongodb_collection:
        name: running_low
        operation: read
        db_name: shop
        collection_name: products
        filter:
          sku: "{{event.data.sku}}"
          stock: {$lt: 5}
    - log:
        name: show
