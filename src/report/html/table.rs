//! Renders a [`Table`] as HTML that the reader can sort.

use maud::{Markup, html};

use crate::report::table::{Cell, Table};

/// Renders the table and its note. The title is left to the section around it.
pub fn table(table: &Table) -> Markup {
    html! {
        div.scroll { table.sortable {
            thead { tr { @for (index, column) in table.columns.iter().enumerate() {
                th.number[table.is_numeric(index)] scope="col" { (column.heading) }
            } } }
            tbody { @for row in &table.rows { tr { @for value in row { (cell(value)) } } } }
        } }
        @if !table.note.is_empty() { p.note { (table.note) } }
    }
}

fn cell(cell: &Cell) -> Markup {
    match cell {
        // An error can end in pages of a log, which no row has room for.
        Cell::Text(text) => match text.trim_end().split_once('\n') {
            Some((first, _)) => html! { td { (first) " …" } },
            None => html! { td { (text) } },
        },
        Cell::Number { shown, exact } => html! {
            td.number data-sort=[(shown != exact).then_some(exact)] { (shown) }
        },
    }
}
