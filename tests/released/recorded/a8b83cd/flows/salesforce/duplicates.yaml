# Saves an account, merges up to two others of the same name into it, and searches for what is left.
#
# flowgen run examples/salesforce/duplicates.yaml --credentials DIR
flow:
  tasks:
    - generate:
        name: once
        count: 1
    - salesforce_restapi_sobject:
        name: save
        credentials_path: salesforce/login.json
        operation: upsert
        sobject_type: Account
        external_id_field: Ext__c
        external_id_value: acme
        payload: {Name: Acme}
    - script:
        name: remember
        code: ctx.meta.master = event.data.id; event
    - salesforce_restapi_query:
        name: same_name
        credentials_path: salesforce/login.json
        query: SELECT Id FROM Account WHERE Name = :name
        parameters: {name: Acme}
    - script:
        name: others
        code: |
          let master = event.meta.master;
          let ids = event.data.records.map(|record| record.Id).filter(|id| id != master);
          if !ids.is_empty() { ids.extract(0, 2) }
    - salesforce_soapapi_merge:
        name: merge
        credentials_path: salesforce/login.json
        sobject_type: Account
        master_record_id: "{{event.meta.master}}"
        record_ids_to_merge: "{{event.data}}"
    - salesforce_restapi_search:
        name: search
        credentials_path: salesforce/login.json
        query: FIND {"Acme*"} RETURNING Account(Name)
    - log:
        name: show
