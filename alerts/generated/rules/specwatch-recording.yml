# Written by `specwatch generate`. Do not edit: change specwatch.yaml and run it again.
groups:
- name: specwatch-recording
  interval: 30s
  rules:
  - record: specwatch:deployment:info
    expr: group by (deployment) (specwatch_baseline_progress_ratio or specwatch_engine_up)
  - record: specwatch:collector:up
    expr: |-
      group by (deployment, job, instance) (specwatch_engine_up)
      or 0 * max by (deployment, job, instance) (specwatch:collector:up and on (job, instance) up == 0)
  - record: specwatch:monitor:up
    expr: |-
      group by (deployment, job, instance) (specwatch_baseline_progress_ratio)
      or 0 * max by (deployment, job, instance) (specwatch:monitor:up and on (job, instance) up == 0)
  - record: specwatch:engine:up
    expr: |-
      group by (deployment, job, instance) (specwatch_engine_up == 1)
      or 0 * max by (deployment, job, instance) (
        specwatch:engine:up and on (deployment, job, instance) specwatch_engine_up
      )
      or (
        (
          group by (deployment, job, instance) (label_replace(vllm:num_requests_running, "deployment", "$1", "model_name", "(.*)"))
            and on (deployment) specwatch:deployment:info
          or 0 * max by (deployment, job, instance) (specwatch:engine:up and on (job, instance) up == 0)
        )
        unless on (deployment) specwatch:collector:up
      )
  - record: specwatch:finding:open
    expr: |-
      group by (deployment, id, verdict, severity) (specwatch_finding_info)
      or group by (deployment, id, verdict, severity) (
        specwatch:finding:open
        and on (deployment) (
          (specwatch:monitor:up and on (job, instance) up == 0)
            unless on (deployment) specwatch_baseline_progress_ratio
          or last_over_time(specwatch:monitor:up[1d]) unless on () specwatch_build_info{role="monitor"}
        )
      )
  - record: specwatch:slo_budget:ratio
    expr: vector(0.001)
    labels:
      slo: availability
      objective: '99.9% of requests: no server error'
  - record: specwatch:slo_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_requests_total{outcome=~"ok|server_error"}[5m]))
      or sum by (deployment) (label_replace(increase(vllm:request_success_total{finished_reason!="abort"}[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: availability
  - record: specwatch:slo_bad_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_requests_total{outcome="server_error"}[5m]))
      or 0 * sum by (deployment) (increase(specwatch_requests_total{outcome=~"ok|server_error"}[5m]))
      or sum by (deployment) (label_replace(increase(vllm:request_success_total{finished_reason="error"}[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: availability
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch:slo_bad_requests:increase5m{slo="availability"}
    labels:
      slo: availability
  - record: specwatch:slo_budget:ratio
    expr: vector(0.01)
    labels:
      slo: time_to_first_token
      objective: '99% of requests: time to first token ≤ 5 s'
  - record: specwatch:slo_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_time_to_first_token_seconds_count[5m]))
      or sum by (deployment) (label_replace(increase(vllm:time_to_first_token_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: time_to_first_token
  - record: specwatch:slo_bad_requests:increase5m
    expr: |-
      clamp_min(
        sum by (deployment) (increase(specwatch_time_to_first_token_seconds_count[5m]))
        - sum by (deployment) (increase(specwatch_time_to_first_token_seconds_bucket{le=~"5|5\\.0"}[5m])),
      0)
      or clamp_min(
        sum by (deployment) (label_replace(increase(vllm:time_to_first_token_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
        - sum by (deployment) (label_replace(increase(vllm:time_to_first_token_seconds_bucket{le=~"5|5\\.0"}[5m]), "deployment", "$1", "model_name", "(.*)")),
      0)
      and on (deployment) specwatch:deployment:info
    labels:
      slo: time_to_first_token
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch:slo_bad_requests:increase5m{slo="time_to_first_token"}
    labels:
      slo: time_to_first_token
  - record: specwatch:slo_budget:ratio
    expr: vector(0.01)
    labels:
      slo: time_per_output_token
      objective: '99% of requests: time per output token ≤ 100 ms'
  - record: specwatch:slo_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_time_per_output_token_seconds_count[5m]))
      or sum by (deployment) (label_replace(increase(vllm:request_time_per_output_token_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: time_per_output_token
  - record: specwatch:slo_bad_requests:increase5m
    expr: |-
      clamp_min(
        sum by (deployment) (increase(specwatch_time_per_output_token_seconds_count[5m]))
        - sum by (deployment) (increase(specwatch_time_per_output_token_seconds_bucket{le="0.1"}[5m])),
      0)
      or clamp_min(
        sum by (deployment) (label_replace(increase(vllm:request_time_per_output_token_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
        - sum by (deployment) (label_replace(increase(vllm:request_time_per_output_token_seconds_bucket{le="0.1"}[5m]), "deployment", "$1", "model_name", "(.*)")),
      0)
      and on (deployment) specwatch:deployment:info
    labels:
      slo: time_per_output_token
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch:slo_bad_requests:increase5m{slo="time_per_output_token"}
    labels:
      slo: time_per_output_token
  - record: specwatch:slo_budget:ratio
    expr: vector(0.01)
    labels:
      slo: request_duration
      objective: '99% of requests: request duration ≤ 120 s'
  - record: specwatch:slo_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_request_duration_seconds_count[5m]))
      or sum by (deployment) (label_replace(increase(vllm:e2e_request_latency_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: request_duration
  - record: specwatch:slo_bad_requests:increase5m
    expr: |-
      clamp_min(
        sum by (deployment) (increase(specwatch_request_duration_seconds_count[5m]))
        - sum by (deployment) (increase(specwatch_request_duration_seconds_bucket{le=~"120|120\\.0"}[5m])),
      0)
      or clamp_min(
        sum by (deployment) (label_replace(increase(vllm:e2e_request_latency_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
        - sum by (deployment) (label_replace(increase(vllm:e2e_request_latency_seconds_bucket{le=~"120|120\\.0"}[5m]), "deployment", "$1", "model_name", "(.*)")),
      0)
      and on (deployment) specwatch:deployment:info
    labels:
      slo: request_duration
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch:slo_bad_requests:increase5m{slo="request_duration"}
    labels:
      slo: request_duration
  - record: specwatch:slo_budget:ratio
    expr: vector(0.01)
    labels:
      slo: queue_wait
      objective: '99% of requests: queue wait ≤ 2 s'
  - record: specwatch:slo_requests:increase5m
    expr: |-
      sum by (deployment) (increase(specwatch_queue_wait_seconds_count[5m]))
      or sum by (deployment) (label_replace(increase(vllm:request_queue_time_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
      and on (deployment) specwatch:deployment:info
    labels:
      slo: queue_wait
  - record: specwatch:slo_bad_requests:increase5m
    expr: |-
      clamp_min(
        sum by (deployment) (increase(specwatch_queue_wait_seconds_count[5m]))
        - sum by (deployment) (increase(specwatch_queue_wait_seconds_bucket{le=~"2|2\\.0"}[5m])),
      0)
      or clamp_min(
        sum by (deployment) (label_replace(increase(vllm:request_queue_time_seconds_count[5m]), "deployment", "$1", "model_name", "(.*)"))
        - sum by (deployment) (label_replace(increase(vllm:request_queue_time_seconds_bucket{le=~"2|2\\.0"}[5m]), "deployment", "$1", "model_name", "(.*)")),
      0)
      and on (deployment) specwatch:deployment:info
    labels:
      slo: queue_wait
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch:slo_bad_requests:increase5m{slo="queue_wait"}
    labels:
      slo: queue_wait
  - record: specwatch:slo_acceptance_length:floor
    expr: vector(1.2)
    labels:
      slo: acceptance_length
      objective: acceptance length ≥ 1.2
  - record: specwatch:slo_acceptance_length:mean30m
    expr: |-
      1 + sum by (deployment) (increase(specwatch_accepted_tokens_total[30m]))
      / (sum by (deployment) (increase(specwatch_verify_steps_total[30m])) >= 1000)
    labels:
      slo: acceptance_length
  - record: specwatch:slo_without_data:info
    expr: |-
      group by (deployment) (
        specwatch_output_tokens_total > 0
        or specwatch_requests_total{outcome="ok"} > 0
        or specwatch_collector_last_seen_timestamp_seconds unless on (deployment) specwatch:collector:up
      )
      unless on (deployment) specwatch_verify_steps_total
    labels:
      slo: acceptance_length
  - record: specwatch:slo_bad_requests:ratio5m
    expr: specwatch:slo_bad_requests:increase5m / (specwatch:slo_requests:increase5m > 0)
  - record: specwatch:slo_bad_requests:ratio30m
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[30m])
      / (sum_over_time(specwatch:slo_requests:increase5m[30m]) > 0)
  - record: specwatch:slo_bad_requests:ratio1h
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[1h])
      / (sum_over_time(specwatch:slo_requests:increase5m[1h]) > 0)
  - record: specwatch:slo_bad_requests:ratio2h
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[2h])
      / (sum_over_time(specwatch:slo_requests:increase5m[2h]) > 0)
  - record: specwatch:slo_bad_requests:ratio6h
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[6h])
      / (sum_over_time(specwatch:slo_requests:increase5m[6h]) > 0)
  - record: specwatch:slo_bad_requests:ratio1d
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[1d])
      / (sum_over_time(specwatch:slo_requests:increase5m[1d]) > 0)
  - record: specwatch:slo_bad_requests:ratio3d
    expr: |-
      sum_over_time(specwatch:slo_bad_requests:increase5m[3d])
      / (sum_over_time(specwatch:slo_requests:increase5m[3d]) > 0)
  - record: specwatch:slo_burning:ratio
    expr: |-
      specwatch:slo_bad_requests:ratio5m > on (slo) group_left () clamp_max(14.4 * specwatch:slo_budget:ratio, 0.9)
      and specwatch:slo_bad_requests:ratio1h > on (slo) group_left () clamp_max(14.4 * specwatch:slo_budget:ratio, 0.9)
      and sum_over_time(specwatch:slo_bad_requests:increase5m[1h]) / 10 >= 10
      or
      specwatch:slo_bad_requests:ratio30m > on (slo) group_left () clamp_max(6 * specwatch:slo_budget:ratio, 0.9)
      and specwatch:slo_bad_requests:ratio6h > on (slo) group_left () clamp_max(6 * specwatch:slo_budget:ratio, 0.9)
      and sum_over_time(specwatch:slo_bad_requests:increase5m[6h]) / 10 >= 10
    labels:
      pace: fast
  - record: specwatch:slo_burning:ratio
    expr: |-
      specwatch:slo_bad_requests:ratio2h > on (slo) group_left () clamp_max(3 * specwatch:slo_budget:ratio, 0.9)
      and specwatch:slo_bad_requests:ratio1d > on (slo) group_left () clamp_max(3 * specwatch:slo_budget:ratio, 0.9)
      and sum_over_time(specwatch:slo_bad_requests:increase5m[1d]) / 10 >= 10
      or
      specwatch:slo_bad_requests:ratio6h > on (slo) group_left () clamp_max(1 * specwatch:slo_budget:ratio, 0.9)
      and specwatch:slo_bad_requests:ratio3d > on (slo) group_left () clamp_max(1 * specwatch:slo_budget:ratio, 0.9)
      and sum_over_time(specwatch:slo_bad_requests:increase5m[3d]) / 10 >= 10
    labels:
      pace: slow
- name: specwatch-budgets
  interval: 2m
  rules:
  - record: specwatch:slo_budget_left:ratio
    expr: |-
      1 - sum_over_time(specwatch:slo_bad_requests:increase5m[30d])
      / (sum_over_time(specwatch:slo_requests:increase5m[30d]) > 0)
      / on (slo) group_left () specwatch:slo_budget:ratio
- name: specwatch-scaling
  interval: 10s
  rules:
  - record: specwatch:scaling:ratio
    expr: |-
      clamp_max(
        avg by (namespace, deployment) (avg_over_time(specwatch_queue_wait_live_seconds[30s]))
        / on (namespace, deployment) group_right () specwatch:scaling:target{signal="queue_wait"},
      2)
    labels:
      signal: queue_wait
  - record: specwatch:scaling:ratio
    expr: |-
      clamp_max(
        avg by (namespace, deployment) (avg_over_time(specwatch_requests_running[30s]) + avg_over_time(specwatch_requests_waiting[30s]))
        / on (namespace, deployment) group_right () specwatch:scaling:target{signal="load"},
      2)
    labels:
      signal: load
