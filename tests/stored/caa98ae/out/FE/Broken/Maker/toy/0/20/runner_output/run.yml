result: "error"
runtime: 0.040155046
message: "it ended with exit status: 3. The end of its log:\n  no licence"
timestamp: 1798224755
md5: "4720cf0b9669b4057e1baa74589d7398"
number_of_findings: 0
