name: migration
kafka:
  properties_file: client.properties
streams:
  - from: migration.orders
    drop: { header: x-test }
  - from: migration.payments_avro
    schema: payment.avsc
