//! The manual's picture of a question, drawn from the real screen. `scripts/screenshot.sh` renews it.

use crate::support::*;

const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/question.svg");
const ROWS: u16 = 11;
const COLUMNS: u16 = 80;

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_picture_shows_todays_question() {
    let mut push = shell("git push --force origin main");
    push["text"] = "The branches have diverged, so I overwrite theirs.".into();
    let mut world = World::outside_tmp(Engine::KimiCode, json!([[push]]));
    std::fs::rename(&world.project, world.root.join("app")).unwrap();
    world.project = world.root.join("app");
    world.sh("git init -q");
    world.run(&["init"]).exits(0);
    let mut tui = world.tui(&[]);
    tui.resize(24, COLUMNS);
    tui.submit("[[0]] go");
    tui.question("overwrite theirs");
    let picture = draw(&tui.screen(), world.root.to_str().unwrap());
    if std::env::var_os("RENEW_PICTURE").is_some() {
        std::fs::write(PICTURE, &picture).unwrap();
    }
    assert_eq!(std::fs::read_to_string(PICTURE).unwrap(), picture);
}

/// A row has the style of its first letter. The test's own folder is shown as the home folder.
fn draw(screen: &vt100::Screen, folder: &str) -> String {
    let (width, height) = (COLUMNS * 9, ROWS * 20);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='monospace' font-size='14'>\n\
         <rect width='100%' height='100%' rx='6' fill='#1e1e2e'/>\n"
    );
    for (row, text) in (0..ROWS)
        .zip(screen.rows(0, COLUMNS))
        .filter(|(_, text)| !text.trim().is_empty())
    {
        let cell = screen.cell(row, 2).unwrap();
        let colour = match cell.fgcolor() {
            vt100::Color::Default if cell.dim() && !text.contains('│') => "#9399b2",
            vt100::Color::Default => "#e6e9f5",
            _ => "#f9e2af",
        };
        let weight = if cell.bold() { "bold" } else { "normal" };
        let text = text.trim_end().replace(folder, "~");
        svg += &format!(
            "<text y='{}' fill='{colour}' font-weight='{weight}' xml:space='preserve'>{}</text>\n",
            row * 20 + 26,
            html_escape::encode_text(&text)
        );
    }
    svg + "</svg>\n"
}
