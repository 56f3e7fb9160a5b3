static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 9000}}
      filter_chains:
        - filters:
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: http
                generate_request_id: false
                access_log:
                  - name: file
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog
                      path: DIRECTORY/log
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes: [{match: {prefix: /}, route: {cluster: server, timeout: 0s}}]
                http_filters:
                  - name: mcp
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.mcp.v3.Mcp
                      max_request_body_size: 8388608
                  - name: sse_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
                      response_rules:
                        content_parser:
                          name: json
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
                            rules:
                              - rule:
                                  selectors: [{key: usage}, {key: total_tokens}]
                                  on_present: {metadata_namespace: model, key: tokens, type: NUMBER}
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
    - address: {socket_address: {address: 127.0.0.1, port_value: 9001}}
      filter_chains:
        - filters:
            - name: opaque
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy
                stat_prefix: opaque
                cluster: server
  clusters:
    - name: server
      circuit_breakers:
        thresholds: [{max_connections: 6000, max_pending_requests: 6000, max_requests: 6000}]
      load_assignment:
        cluster_name: server
        endpoints:
          - lb_endpoints: [{endpoint: {address: {socket_address: {address: 192.0.2.1, port_value: 8000}}}}]
