exp_name: &name many # a comment
mode: multiple
target_id: [jq_loadvn-stack, zlib_cve-2022-37434]
seed: all
DA:
  name: all
FE:
  name:
    - AuroraFE
    - Stack
time: [10, 30]
repeat: 2
rng_seed: 1
output: *name
