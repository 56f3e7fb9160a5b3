timeouts: {connect: 500ms, idle: 1.5h, stall: 45 s, drain: 0, linger: 10m}
limits:
  body: 1MiB
  frame: 1MB
  headers: 65536
  pending_events: 7
  pending_bytes: 1.5 kib
  memory: 2Gi
  connections: 10_000
capture:
  exclude: ["10.0.0.0/8", "192.0.2.7", ":5432", "10.0.0.0/8:443", "fd00::/8", "[fd00::/8]:443"]
  loopback: [11434]
tls:
  intercept: ["*", "*.a.test", a.test, 192.0.2.7, 10.0.0.0/8]
  bypass: [b.a.test]
  upstream_ca: [ca.pem]
  trust: inject
  ca: {certificate: ca.pem, key: own/ca-key.pem}
  quic: allow
sessions: {idle: 1d, max: 5, events: 6, memory: 7MiB, headers: [x-thread]}
plugins:
  - mcp
  - a2a
  - {name: inference, mode: enforce}
  - {name: policy, mode: off}
  - name: policy
    mode: observe
    config:
      default: deny
      rules:
        - name: traffic
          allow: >
            protocol == "mcp" && direction == "outbound" && process == "a" && session == "a"
            && attribution == "turn" && http.method == "GET" && http.host == "a" && http.path == "/a"
        - name: workload
          allow: >
            workload.id == "a" && workload.name == "a" && workload.container == "a"
            && workload.container_name == "a" && workload.namespace == "a" && workload.pod == "a"
        - name: destination
          allow: >
            destination == "192.0.2.7:443" && destination.port == 443 && destination.host == "a"
            && destination.sni == "a" && destination.verified_name == "a"
            && cidr("10.0.0.0/8").containsIP(destination.address)
        - name: totals
          deny: >
            session.totals.calls + session.totals.errors + session.totals.input_tokens
            + session.totals.output_tokens + workload.totals.calls + workload.totals.errors
            + workload.totals.input_tokens + workload.totals.output_tokens > 1000
        - name: mcp
          deny: >
            mcp.method == "tools/call" || mcp.tool == "a" || mcp.resource == "a" || mcp.prompt == "a"
            || mcp.version == "a" || mcp.proposed_by == "a" || mcp.is_error
        - name: a2a
          deny: >
            a2a.method == "SendMessage" || a2a.version == "1.0" || a2a.context_id == "a"
            || a2a.task_id == "a" || a2a.state == "failed"
        - name: inference
          deny: 'inference.api == "gemini" || inference.model == "a" || inference.stream'
        - name: strings
          deny: >
            tool.name.contains("a") || tool.name.startsWith("a") || tool.name.endsWith("a")
            || tool.name.matches("^a") || tool.name.trim().lowerAscii() == tool.name.upperAscii()
            || tool.name.size() > 9 || tool.name in ["a"]
        - name: lists
          deny: >
            has(tool.arguments.a) && tool.arguments.a.all(x, x > 0) && tool.arguments.a.exists(x, x > 1)
            && tool.arguments.a.exists_one(x, x > 2)
            && size(tool.arguments.a.filter(x, x > 3).map(x, x + 1)) > 0
        - name: types
          deny: >
            type(tool.arguments.a) == string || int(tool.arguments.a) > 1 || uint(tool.arguments.a) > 1u
            || double(tool.arguments.a) > 1.5 || bool(tool.arguments.a) || string(tool.arguments.a) == "a"
            || size(bytes(tool.name)) > 1 || dyn(tool.name) == "a"
  - name: ibac
    config:
      endpoint: https://judge.test/v1
      model: m
      api_key_file: judge.key
      endpoint_ca: [ca.pem]
      prompt: Judge it.
      timeout: 5s
      concurrency: 8
      skip: [10.0.0.0/8, "192.0.2.7:80", "*.a.test"]
      no_intent: allow
      other_http: true
