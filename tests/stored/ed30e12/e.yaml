exp_name: sample
mode: multiple
target_id: toy
output: out
repeat: 1
time: 20
DA: {name: Maker}
FE: {name: [Causal, Lines, Broken]}
