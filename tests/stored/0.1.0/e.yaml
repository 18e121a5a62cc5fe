exp_name: old
mode: multiple
target_id: toy
output: out
repeat: 1
time: 20
DA: {name: AFLcem}
FE: {name: [Ochiai]}
