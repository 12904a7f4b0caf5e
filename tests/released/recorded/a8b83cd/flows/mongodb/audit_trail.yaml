# Keeps a history of shop.products in another database: the present documents first, then one row for each change.
# It uses a replica set on localhost:27017; add credentials_path for another server.
#
# flowgen run examples/mongodb/audit_trail.yaml
flow:
  tasks:
    - mongodb_change_stream:
        name: changes
        db_name: shop
        collection: products
        initial_copy: true
    - script:
        name: rows
        code: |
          let operation = event.meta.operation_type;
          let documents = if operation == "copy" { event.data } else { [event.data] };
          let rows = [];
          for document in documents {
              rows.push(#{ operation: operation, document: document });
          }
          rows
    - iterate:
        name: each_row
    - buffer:
        name: batch
        size: 500
        timeout: 1s
    - mongodb_collection:
        name: history
        operation: write
        db_name: audit
        collection_name: products
