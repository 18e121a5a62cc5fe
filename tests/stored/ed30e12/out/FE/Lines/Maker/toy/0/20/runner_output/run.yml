result: "success"
runtime: 0.029670987
message: ""
timestamp: 1798679529
md5: "4d0c53b4edee1c5f8c9752fd4c750468"
number_of_findings: 2
