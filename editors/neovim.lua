vim.filetype.add({ extension = { contraction = "contraction" } })
vim.lsp.config("einsmith", { cmd = { "einsmith", "lsp" }, filetypes = { "contraction" } })
vim.lsp.enable("einsmith")
vim.cmd([[autocmd FileType contraction setlocal commentstring=#\ %s]])
