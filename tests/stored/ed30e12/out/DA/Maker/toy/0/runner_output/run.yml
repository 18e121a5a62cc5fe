result: "success"
runtime: 0.036882279
message: ""
timestamp: 1798679529
md5: "1927965cdb528b967ee8a0abe6a12954"
number_of_inputs: 2
