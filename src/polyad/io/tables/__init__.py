"""Tables with a row for each sample, from text, spreadsheets and statistical packages."""
