# A server and CLIENTS devices (1 to 8; see .env), over TLS. docs/testbed.md explains it.
#   docker compose up                      the run folder appears in ./results
#   docker compose --profile '*' down -v   also forgets the credentials and the shards
name: fedspike

x-fedspike: &fedspike
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-device: &device
  <<: *fedspike
  command: [fedspike, join, /node/bundle.json, --data, /node/data.npz, --out, /node/model, --alive-file, /tmp/alive]
  restart: on-failure:5
  depends_on:
    server: {condition: service_healthy}
  healthcheck:
    test: [CMD-SHELL, "find /tmp/alive -mmin -1 | grep -q ."]
    interval: 10s
    start_period: 60s

services:
  # Docker makes ./results as root. This, the one step that runs as root, opens it to the server and to you.
  results:
    <<: *fedspike
    user: root
    cap_add: [FOWNER]
    network_mode: none
    command: [chmod, "777", /results]
    volumes: [./results:/results]

  # Makes the credentials on first start and keeps them after that, and cuts the shards.
  setup:
    <<: *fedspike
    network_mode: none
    command: fedspike prepare-volumes /setup ${FEDSPIKE_HOST:-server} ${CLIENTS:-3} ${SETTINGS:-}
    volumes:
      - authority:/setup/authority
      - server:/setup/server
      - device-1:/setup/device-1
      - device-2:/setup/device-2
      - device-3:/setup/device-3
      - device-4:/setup/device-4
      - device-5:/setup/device-5
      - device-6:/setup/device-6
      - device-7:/setup/device-7
      - device-8:/setup/device-8

  server:
    <<: *fedspike
    # With no umask, you can delete the results, though another user wrote them.
    entrypoint: [sh, -c, 'umask 000; exec "$$@"', sh]
    command: >-
      fedspike serve /setup/server/config.yaml --credentials /setup/server --out /results/${RUN:-run}-${CLIENTS:-3}
    restart: on-failure:5
    depends_on:
      results: {condition: service_completed_successfully}
      setup: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 9443), 3)"]
      interval: 3s
      start_period: 120s
    volumes: [server:/setup/server:ro, ./results:/results]

  # Each device has a volume of its own, and runs under the profiles that count at least that many.
  device-1: {<<: *device, volumes: ["device-1:/node"]}
  device-2: {<<: *device, profiles: ["2", "3", "4", "5", "6", "7", "8"], volumes: ["device-2:/node"]}
  device-3: {<<: *device, profiles: ["3", "4", "5", "6", "7", "8"], volumes: ["device-3:/node"]}
  device-4: {<<: *device, profiles: ["4", "5", "6", "7", "8"], volumes: ["device-4:/node"]}
  device-5: {<<: *device, profiles: ["5", "6", "7", "8"], volumes: ["device-5:/node"]}
  device-6: {<<: *device, profiles: ["6", "7", "8"], volumes: ["device-6:/node"]}
  device-7: {<<: *device, profiles: ["7", "8"], volumes: ["device-7:/node"]}
  device-8: {<<: *device, profiles: ["8"], volumes: ["device-8:/node"]}

volumes:
  authority:
  server:
  device-1:
  device-2:
  device-3:
  device-4:
  device-5:
  device-6:
  device-7:
  device-8:
