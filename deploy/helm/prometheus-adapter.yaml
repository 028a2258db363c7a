# Values for the prometheus-adapter chart. They give Toolgate's autoscaler each pod's turns in flight.
rules:
  custom:
    - seriesQuery: toolgate:turns_in_flight:by_replica{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        matches: ^.*$
        as: toolgate_turns_in_flight
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[1m]))
