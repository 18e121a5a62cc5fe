use std::io::Read;

fn slot(byte: u8) -> usize {
    usize::from(byte) /* cause */
}

fn main() {
    let mut data = [0; 2];
    let table = [0u8; 64];
    if std::io::stdin().read(&mut data).unwrap() == 2 && data[0] == b'R' {
        let index = slot(data[1]);
        println!("{}", table[index]); /* panics */
    }
}
