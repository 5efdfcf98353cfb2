//! What goes to standard output.

use std::io::{self, Write};

use comfy_table::{Table, presets};
use serde::Serialize;

/// Prints whole lines. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{}", printable(text.trim_end())) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// Messages quote what tenants wrote, which must not steer the operator's terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{fffd}")
}

/// With each value on its key's line, as kubectl writes it and scripts expect.
pub fn yaml(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string_with_options(value, serde_saphyr::ser_options! { prefer_block_scalars: false })?)
}

/// In the largest binary unit of which there are at least ten.
pub fn bytes(amount: f64) -> String {
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)].map(|(unit, power)| (unit, amount / 2f64.powi(power)));
    let (unit, count) = units.into_iter().find(|(_, count)| *count >= 10.0).unwrap_or(("", amount));
    format!("{count:.0}{unit}")
}

/// Columns as kubectl aligns them.
pub fn columns(rows: impl IntoIterator<Item = impl IntoIterator<Item = impl ToString>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    for row in rows {
        table.add_row(row.into_iter().map(|cell| cell.to_string()).collect::<Vec<_>>());
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

#[cfg(test)]
mod tests {
    #[test]
    fn escape_sequences_are_defused() {
        assert_eq!(super::printable("a\u{1b}[2J\rb\né"), "a\u{fffd}[2J\u{fffd}b\né");
    }
}
