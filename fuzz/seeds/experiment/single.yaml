schema: 1
exp_name: one
mode: single
target_id: zlib_cve-2022-37434
seed: default
DA: {name: AFLcem, output: ~/corpus}
FE:
  name: Ochiai
  mode: detect_only
  output: "ranks"
time: 10
