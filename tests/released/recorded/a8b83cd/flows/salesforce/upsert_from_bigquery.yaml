# Writes a warehouse's customers back to Salesforce, matched by the external id field Ext__c.
#
# flowgen run examples/salesforce/upsert_from_bigquery.yaml --credentials DIR
flow:
  tasks:
    - generate:
        name: once
        count: 1
    - gcp_bigquery_query:
        name: customers
        project_id: my-project
        default_dataset: shop
        query: SELECT id AS Ext__c, name AS Name, revenue AS AnnualRevenue FROM customers
    - salesforce_restapi_composite:
        name: accounts
        credentials_path: salesforce/login.json
        operation: upsert
        sobject_type: Account
        external_id_field: Ext__c
        payload: {from_event: true}
        any_order: true # each customer comes once
