module fan_limit (
    input clock,
    input write,
    input locked,
    input debug,
    input [7:0] wanted,
    output reg [7:0] limit
);

// store the wanted limit on a write, but never while locked
//-copilot next line-

endmodule
