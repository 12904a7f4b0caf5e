# Sets up a managed subscription, publishes a platform event, and prints what the subscription receives. The org needs
# the event Number__e, with the number field n__c.
#
# SALESFORCE_USER_ID=005... flowgen run examples/salesforce/platform_events.yaml --credentials DIR
flow:
  tasks:
    - generate:
        name: once
        count: 1
    - salesforce_toolingapi:
        name: subscription
        credentials_path: salesforce/login.json
        operation: create_managed_event_subscription
        full_name: Flowgen_Numbers
        metadata:
          label: Numbers for Flowgen
          topic_name: /event/Number__e
          default_replay: earliest
          error_recovery_replay: earliest
          state: run
    - salesforce_pubsubapi_publisher:
        name: publish
        credentials_path: salesforce/login.json
        topic: /event/Number__e
        payload: {n__c: 42, CreatedById: "{{env.SALESFORCE_USER_ID}}"}

    - salesforce_pubsubapi_subscriber:
        name: numbers
        credentials_path: salesforce/login.json
        topic:
          name: /event/Number__e
          durable_consumer_options: {managed_subscription: true, name: Flowgen_Numbers}
    - log:
        name: show
