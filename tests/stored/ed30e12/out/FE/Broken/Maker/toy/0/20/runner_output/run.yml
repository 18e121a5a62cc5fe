result: "error"
runtime: 0.01988636
message: "it ended with exit status: 3. The end of its log:\n  no licence"
timestamp: 1798679529
md5: "4720cf0b9669b4057e1baa74589d7398"
number_of_findings: 0
