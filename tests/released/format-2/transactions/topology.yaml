name: transactions
kafka:
  properties_file: client.properties
target:
  properties_file: client.properties
guarantee: exactly_once
start_at: latest
groups:
  sync: transactions-app
  interval: 200ms
streams:
  - from: transactions.orders
