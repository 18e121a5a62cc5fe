result: "success"
runtime: 0.048147854
message: ""
timestamp: 1798224755
md5: "1927965cdb528b967ee8a0abe6a12954"
number_of_inputs: 2
