result: "success"
runtime: 0.055760491
message: ""
timestamp: 1798224755
md5: "4d0c53b4edee1c5f8c9752fd4c750468"
number_of_findings: 2
