exp_name: matrix
mode: multiple
target_id: all
DA:
  name: [AFLcem, ConcFuzz]
FE:
  name: all
time: [10, 30]
repeat: 1
rng_seed: 1
output: results
