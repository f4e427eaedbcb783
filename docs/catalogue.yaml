# An example of a sign catalogue: a model of five classes, for the United States.
format_version: 1
base: us
classes:  # in the order of the model's outputs
  - stop
  - name: speed_limit_30
    aliases: [R2-1-30]
  - name: speed_limit_65
    size_mm: [1219, 1524]  # on a freeway
  - name: school_zone_20  # it has no face, so one is derived from photos
    size_mm: [610, 1219]
    meaning: 20 mph
  - name: deer_crossing
    meaning: none
