# A small safety case for the notebook.
format_version: 1
protocol: quick.yaml
claims:
  - {sign: stop, scenario: missed_stop}
  - {sign: speed_limit_30, target: higher_limit, max_area: 5%,
     accepted: {reason: Only a map can stop a forged digit., up_to: 100%, until: 2099-12-31}}
