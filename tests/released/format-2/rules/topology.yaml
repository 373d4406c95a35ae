name: rules
kafka:
  properties_file: client.properties
schemas:
  file: schemas.json
streams:
  - from: [rules.guessed_avro, rules.mixed]
  - from: rules.events
    readers: cloudevents
